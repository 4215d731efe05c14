"""Transactions and blobs."""
