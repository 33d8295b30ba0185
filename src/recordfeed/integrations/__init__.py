"""An adapter for each framework. A framework is imported only when its adapter is."""
