"""Shows that the tests can fail, by taking each safeguard out of a copy of the extension."""
