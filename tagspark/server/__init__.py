"""`tagspark serve`: the HTTP API and the tagging page. Needs the extra `serve`, but no Spark or Java."""
