"""YARN's endpoints, an adapter over the manager. An application is a job like any other."""
