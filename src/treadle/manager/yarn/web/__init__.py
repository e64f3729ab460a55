"""YARN's two HTTP ports: the REST API with containers' logs, and the proxy to masters' own pages."""
