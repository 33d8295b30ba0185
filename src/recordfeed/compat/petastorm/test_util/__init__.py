"""For the tests of programs that read stores."""
