# Our backbone, with its FFMs and the report, under MMSegmentation's SegformerHead.
_base_ = '../lga/lga_sam-vit-b_1xb2-50e_qata-1024x1024.py'

model = dict(
    backbone=dict(out_indices=(2, 5, 8, 11)),
    neck=None,
    decode_head=dict(
        _delete_=True,
        type='SegformerHead',
        in_channels=[768] * 4,
        in_index=[0, 1, 2, 3],
        channels=256,
        num_classes=2,
        norm_cfg=dict(type='GN', num_groups=32),
    ),
)
