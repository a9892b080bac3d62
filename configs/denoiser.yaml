# A network learns to denoise surfaces from 16 noisy tori, and never sees a clean point.
seed_everything: 0
model:
  class_path: torchmanifold.lightning.Denoiser
  init_args:
    regularizers:
      - class_path: torchmanifold.lightning.Regularizer
        init_args:
          loss:
            class_path: torchmanifold.nn.ResidualLoss
            init_args: {dim: 2, k: 36}
          weight: 20
      - class_path: torchmanifold.lightning.Regularizer
        init_args:
          loss:
            class_path: torchmanifold.nn.ReachLoss
            init_args: {dim: 2, target: 0.3, k: 36, roughness: 0}
          weight: 0.2
data:
  class_path: torchmanifold.lightning.ShapeData
  init_args:
    shape: torus
    options: {major: 1.0, minor: 0.4}
    points: 1500
    clouds: 16
    noise: 0.03
    batch_size: 1
trainer:
  max_steps: 320
  check_val_every_n_epoch: 5
  log_every_n_steps: 8
  callbacks:
    - class_path: torchmanifold.lightning.GeometryMonitor
      init_args: {module: moves.1, dim: 2}
