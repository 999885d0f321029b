encoder: resnet
