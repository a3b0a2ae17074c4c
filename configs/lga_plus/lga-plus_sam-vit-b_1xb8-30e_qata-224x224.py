_base_ = '../lga/lga_sam-vit-b_1xb2-50e_qata-1024x1024.py'

model = dict(
    data_preprocessor=dict(size=224),  # the images' own size
    text_encoder=dict(word_tokens=True),
    # No gradient passes through the blocks below the first FFM.
    backbone=dict(ffm_indices=(6, 8, 10), ffm_cfg=dict(num_heads=4, positions=True, gate=1.0)),
    decode_head=dict(
        text_prompt=True,
        detail_dims=64,
        loss_decode=[dict(type='BinaryCELoss'), dict(type='SoftDiceLoss')],
    ),
    test_cfg=dict(mirror=True),  # for a model that was trained with FlipWithReport
)

# No crop: it can cut away what the report names.
train_dataloader = dict(
    batch_size=8,
    dataset=dict(
        pipeline=[
            dict(type='LoadCase'),
            dict(type='FlipWithReport'),
            dict(
                type='AlbuTransform',
                transforms=[
                    dict(
                        type='ShiftScaleRotate',
                        shift_limit=0.06,
                        scale_limit=0.15,
                        rotate_limit=10,
                        border_mode=0,
                        p=0.8,
                    ),
                    dict(type='RandomGamma', gamma_limit=(70, 140), p=0.5),
                    dict(
                        type='ColorJitter', brightness=0.2, contrast=0.2, saturation=0, hue=0, p=0.5
                    ),
                ],
            ),
            dict(type='VaryReport', drop=0.3),
            dict(type='PackCase'),
        ]
    ),
)
val_dataloader = dict(batch_size=8)
test_dataloader = dict(batch_size=8)

optim_wrapper = dict(optimizer=dict(type='MuonAdamW', lr=2e-3, weight_decay=0.05))
param_scheduler = [dict(type='WarmupCosineLR', warmup=20, arc=0.5, by_epoch=False)]
train_cfg = dict(max_epochs=30)
