"""The re-rank agent: from requests to responses."""
