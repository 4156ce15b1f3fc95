"""The types that the collector, the store and the reports share."""
