"""What an empty slot of a bag looks up, in place of a row. It is neither fetched nor updated."""

PADDING = 2**63 - 1
