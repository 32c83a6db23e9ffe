"""Prefect: the pipeline flow, its schedules and its servers.

Prefect reads its settings when it is first imported, so `connection` comes before `pipeline`.
"""
