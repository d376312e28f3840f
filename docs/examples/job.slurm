#!/usr/bin/env bash
# Two nodes with four GPUs each. Submit it again after a time limit: both commands resume.
#SBATCH --job-name=uqdiff
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
set -euo pipefail
export UQDIFF_CACHE="$PWD/cache"

srun uqdiff train --task ct --profile paper --data data/lidc
srun uqdiff evaluate --task ct_ood --data data/lung_pet_ct_dx --precision bf16
