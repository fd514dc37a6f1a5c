"""Times attnkit beside other libraries. docs/performance.md describes the method."""
