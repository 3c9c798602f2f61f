"""What only TimescaleDB needs: statements that can run on compressed chunks."""
