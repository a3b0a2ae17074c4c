_base_ = '../lga-plus_sam-vit-b_1xb8-30e_qata-224x224.py'

# The paper's crop and jitter, and no flip.
model = dict(test_cfg=dict(mirror=False))
_base_.train_dataloader.dataset.pipeline[1:3] = [_base_.paper_augmentation]
