"""One module for each resource of the API. Each has `ROUTES`, which `qcluster.http.api` collects."""
