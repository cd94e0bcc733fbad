# The fields of a RayCluster (ray.io/v1), as JSON Schema, after raycluster_types.go of KubeRay.
# Kubernetes's own types, such as a pod's template, are only required to be objects.
$defs:
  text: &text {type: string}
  flag: &flag {type: boolean}
  count: &count {type: integer}
  object: &object {type: object}
  list: &list {type: array}
  texts: &texts {type: object, additionalProperties: *text}

required: [apiVersion, kind, metadata, spec]
additionalProperties: false
properties:
  apiVersion: {const: ray.io/v1}
  kind: {const: RayCluster}
  metadata: *object
  status: *object
  spec:
    type: object
    required: [headGroupSpec]
    additionalProperties: false
    properties:
      authOptions:
        type: object
        additionalProperties: false
        properties:
          enableK8sTokenAuth: *flag
          mode: {enum: [disabled, token]}
          secretName: *text
      autoscalerOptions:
        type: object
        additionalProperties: false
        properties:
          env: *list
          envFrom: *list
          idleTimeoutSeconds: *count
          image: *text
          imagePullPolicy: *text
          resources: *object
          securityContext: *object
          upscalingMode: {enum: [Aggressive, Conservative, Default]}
          version: {enum: [v1, v2]}
          volumeMounts: *list
      enableInTreeAutoscaling: *flag
      gcsFaultToleranceOptions: *object
      headGroupSpec:
        type: object
        required: [template]
        additionalProperties: false
        properties:
          enableIngress: *flag
          headService: *object
          labels: *texts
          rayStartParams: *texts
          resources: *texts
          serviceType: *text
          template: *object
      headServiceAnnotations: *texts
      managedBy: *text
      rayVersion: *text
      suspend: *flag
      upgradeStrategy: *object
      workerGroupSpecs:
        type: array
        items:
          type: object
          required: [groupName, template]
          additionalProperties: false
          properties:
            groupName: *text
            idleTimeoutSeconds: *count
            labels: *texts
            maxReplicas: *count
            minReplicas: *count
            numOfHosts: *count
            rayStartParams: *texts
            replicas: *count
            resources: *texts
            scaleStrategy: *object
            suspend: *flag
            template: *object
