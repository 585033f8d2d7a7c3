name: fine-tune
gpus: 64
hours: 8
gpu: h800-sxm
speeds: {a800-sxm-80gb: 0.45}   # measured; other chips go by their peak
memory_gb: 60
software: [cuda>=12]
regions: [cn]
deadline_hours: 48
data_gb: 2000
data_at: hefei
checkpoint_gb: 400
command: srun python train.py
image: registry.example/train:1
