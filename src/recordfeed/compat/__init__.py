"""Drop-in replacements for the systems that recordfeed stands in for."""
