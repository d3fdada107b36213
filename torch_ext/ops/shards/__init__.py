"""The operators that map ids to the shards of a vocabulary or an embedding table."""
