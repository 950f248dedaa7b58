"""What `cltrain devices --test` runs."""
