"""The view whose rows are documents of tokens, packed to one length."""
