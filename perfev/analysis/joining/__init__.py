"""``concat``: one recording or table from many."""
