"""Estimation and compensation of camera shake."""
