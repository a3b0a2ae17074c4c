# AlbuTransform and our backbone in a config that is otherwise MMSegmentation's own, with no text.
# The data is PNGs in `images/{train,val}`, and masks of 0 and 1 in `masks/{train,val}`.
custom_imports = dict(imports=['mmseg_textsam'])
default_scope = 'mmseg'

model = dict(
    type='EncoderDecoder',
    data_preprocessor=dict(
        type='SegDataPreProcessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size=(256, 256),
    ),
    backbone=dict(
        type='SAMViTBackbone', sam='facebook/sam-vit-base', ffm_indices=(8,), learnable_query=True
    ),
    decode_head=dict(type='FCNHead', in_channels=768, channels=128, num_classes=2),
    test_cfg=dict(mode='whole'),
)

lesions = dict(
    type='BaseSegDataset',
    data_root='data/lesions',
    img_suffix='.png',
    metainfo=dict(classes=('background', 'lesion'), palette=[[0, 0, 0], [255, 64, 64]]),
)
train_dataloader = dict(
    batch_size=4,
    sampler=dict(type='DefaultSampler', shuffle=True),
    dataset=dict(
        lesions,
        data_prefix=dict(img_path='images/train', seg_map_path='masks/train'),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(
                type='AlbuTransform',
                transforms=[
                    dict(type='RandomResizedCrop', height=256, width=256, scale=(0.5, 1.0)),
                    dict(type='ColorJitter', brightness=0.3, contrast=0.3, saturation=0, hue=0),
                ],
            ),
            dict(type='PackSegInputs'),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        lesions,
        data_prefix=dict(img_path='images/val', seg_map_path='masks/val'),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=(256, 256), keep_ratio=False),
            dict(type='LoadAnnotations'),
            dict(type='PackSegInputs'),
        ],
    ),
)
test_dataloader = val_dataloader
val_evaluator = test_evaluator = dict(type='LesionMetric')

optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=1e-4))
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=20)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
# torch 2.6 and later refuse to load what MMEngine's own CheckpointHook writes.
default_hooks = dict(checkpoint=dict(type='SafeCheckpointHook'))
