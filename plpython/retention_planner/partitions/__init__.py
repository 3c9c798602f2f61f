"""Partition rotation: which partitions should exist, which have expired, and the DDL for both."""
