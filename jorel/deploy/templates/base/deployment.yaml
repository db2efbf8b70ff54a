apiVersion: apps/v1
kind: Deployment
metadata:
  name: jorel-deployment
  labels:
    app: jorel
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels:
      app: jorel
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app: jorel
        app.kubernetes.io/name: jorel  # the same in every shard, unlike app
      annotations:
        kubectl.kubernetes.io/default-container: jorel
    spec:
      serviceAccountName: jorel
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30  # a replica stops within 10 s, and the proxy after it
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: jorel
      initContainers:
        # A native sidecar starts first and stops last, so a replica that is stopping keeps its database.
        - name: cloud-sql-proxy
          image: gcr.io/cloud-sql-connectors/cloud-sql-proxy:2.18.0
          restartPolicy: Always
          args:
            - --port=5432
            - --structured-logs
            - --exit-zero-on-sigterm
            - --health-check
            - --http-address=0.0.0.0
            - --http-port=9090
          env:
            - name: CSQL_PROXY_INSTANCE_CONNECTION_NAME
              value: my-project:us-central1:jorel
          startupProbe:
            httpGet: {path: /startup, port: 9090}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /liveness, port: 9090}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      containers:
        - name: jorel
          image: jorel
          args: [run]
          workingDir: /etc/jorel  # so that a relative path names a file beside the config
          env:
            - name: JOR_EL_POSTGRES_URL
              valueFrom:
                secretKeyRef: {name: db-credentials, key: connection}
            - name: JOR_EL_ADMIN_TOKEN  # without it, the API and the page are off
              valueFrom:
                secretKeyRef: {name: jorel-admin, key: token, optional: true}
          ports:
            - name: http
              containerPort: 8080
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 320Mi}  # it takes 200m to 300m at 500 messages a second
            limits: {memory: 1Gi}  # none for CPU, since throttling makes messages late
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/jorel, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: jorel-config
        - name: tmp
          emptyDir:
            sizeLimit: 256Mi
