"""The frame evaluator behind `guardcache.hook`."""
