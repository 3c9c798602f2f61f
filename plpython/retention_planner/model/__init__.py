"""Tables, relations, policies and periods as typed values."""
