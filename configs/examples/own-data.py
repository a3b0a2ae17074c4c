# The paper's model on a table of your own: `--data-root cases.csv --sides patient`.
# It states no side convention, so reports that name a side need `--sides`.
_base_ = [
    '../_base_/models/lga_sam-vit-b.py',
    '../_base_/datasets/text_seg.py',
    '../_base_/schedules/adamw_50e.py',
    '../_base_/default_runtime.py',
]

model = dict(data_preprocessor=dict(size=512))

train_dataloader = dict(dataset=dict(data_root='data/cases.csv'))
val_dataloader = dict(dataset=dict(data_root='data/cases.csv'))
test_dataloader = dict(dataset=dict(data_root='data/cases.csv'))

# A small dataset may not reach the end of the paper's 1,000-step warm-up.
param_scheduler = [dict(type='WarmupCosineLR', warmup=50, by_epoch=False)]
