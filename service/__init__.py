"""The service: the queue, the store of results, and the HTTP interface to both."""
