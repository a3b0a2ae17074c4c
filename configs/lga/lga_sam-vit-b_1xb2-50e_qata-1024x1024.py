_base_ = [
    '../_base_/models/lga_sam-vit-b.py',
    '../_base_/datasets/qata.py',
    '../_base_/schedules/adamw_50e.py',
    '../_base_/default_runtime.py',
]
