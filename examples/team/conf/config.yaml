# A team's shared settings, as a Hydra config folder. Each sub-folder is a group of entries.
#   inferlap run conf/config.yaml
#   inferlap run conf/config.yaml 'model=glob(*)' +experiment=threads
#   inferlap run conf/config.yaml target=pi
defaults:
  - model: keywords
  - protocol: careful
  - _self_

name: team
tags:
  commit: ${oc.env:GIT_COMMIT,unknown}
