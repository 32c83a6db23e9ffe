"""The stages, and what runs them. Nothing here needs Prefect or DVC.

stages/        One file for each stage of dvc.yaml.
scanning/      What the manifest stage needs beside the kind's own scan.
encoding/      The two ways in which the encode stage writes shards.
runner         The command that dvc.yaml starts for a stage.
stage_process  Runs a stage in this process, and gives its exit status.
running        What happens around every stage: its lock, its inputs and its record.
forking        Starts the stages of one run from a process that has imported their libraries.
stage_parent   That process.

`freshness`, `cleaning`, `exporting` and `upgrading` work on a dataset that is already built.
"""
