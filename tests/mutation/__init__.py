"""Shows that the tests can fail, by taking each guard out of a copy of the extension."""
