"""The tasks under test. Workers import these modules, and never the tests."""
