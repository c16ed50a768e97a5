"""A saved policy: its scores, other conditions, success records and gains in dB."""
