"""The job queue: submission, routing, claims and leases."""
