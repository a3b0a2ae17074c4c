# Loaders with the paper's augmentation. A child config or `--data-root` says where the data is.
paper_augmentation = dict(
    type='AlbuTransform',
    transforms=[
        dict(
            type='RandomResizedCrop', scale=(0.5, 1.0), ratio=(0.75, 1.33), interpolation=1, p=1.0
        ),
        dict(
            type='ShiftScaleRotate',
            shift_limit=(-0.05, 0.05),
            scale_limit=(-0.05, 0.05),
            rotate_limit=10,
            border_mode=0,
            value=0,
            p=0.3,
        ),
        dict(type='ColorJitter', brightness=0.3, contrast=0.3, saturation=0, hue=0, p=0.5),
    ],
)

train_dataloader = dict(
    batch_size=2,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type='DefaultSampler', shuffle=True),
    dataset=dict(
        type='TextSegDataset',
        split='train',
        pipeline=[dict(type='LoadCase'), paper_augmentation, dict(type='PackCase')],
    ),
)

test_pipeline = [dict(type='LoadCase'), dict(type='PackCase')]
val_dataloader = dict(
    batch_size=4,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(type='TextSegDataset', split='val', pipeline=test_pipeline),
)
test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader['dataset'], split='test'))

val_evaluator = dict(type='LesionMetric')
test_evaluator = dict(type='LesionMetric')
