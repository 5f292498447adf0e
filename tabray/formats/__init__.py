"""The formats of stored files, and of the identity by which a run resumes."""
