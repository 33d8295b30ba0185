"""The Example and SequenceExample payload, to and from Arrow."""
