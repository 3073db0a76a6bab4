"""The database: its layout, its two dialects and its migrations."""
