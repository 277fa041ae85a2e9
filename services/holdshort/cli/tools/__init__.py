"""`holdshort tools`: fetches the outside programs, changing nothing but the user's cache."""
