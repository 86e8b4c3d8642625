"""The saved format of results: model specification, storage, alignment and migrations."""
