"""The built-in corpora, one file each."""
