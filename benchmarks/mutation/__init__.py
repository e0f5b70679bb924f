"""Mutation testing of the checks: small changes to correct kernels, each of which must be refused or be harmless."""
