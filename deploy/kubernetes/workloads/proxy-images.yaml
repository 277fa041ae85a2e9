# Makes `images` in a kustomization also name the images that a Gateway's proxies get.
images:
  - {kind: Deployment, path: spec/template/metadata/annotations/holdshort.dev\/proxy-image}
  - {kind: Deployment, path: spec/template/metadata/annotations/holdshort.dev\/bootstrap-image}
