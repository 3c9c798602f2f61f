"""What `pg-retention` makes of its words: parsing them, help, and shell completion."""
