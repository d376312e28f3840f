# In against out of distribution. For real scans add data=LIDC_FOLDER,LUNG_PET_CT_DX_FOLDER.
over: {task: [ct, ct_ood]}
defaults: {}
