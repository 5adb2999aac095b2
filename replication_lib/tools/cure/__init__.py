"""Judge remedies on a user's own requests, and recommend one."""
