# One training job for the Dask operator, which starts a cluster for it and removes it afterwards.
# It needs the image of deploy/Dockerfile where the nodes can pull it, and a ReadWriteMany claim
# named daskforest-data.
#
#   daskforest certificates certs
#   kubectl create secret generic daskforest-certs --from-file=certs
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: daskforest
spec:
  job:
    spec:
      <<: &pod
        automountServiceAccountToken: false
        securityContext:
          runAsNonRoot: true
          fsGroup: 1000
        volumes:
          - name: certs
            secret:
              secretName: daskforest-certs
              defaultMode: 288  # 0440
          - name: data
            persistentVolumeClaim:
              claimName: daskforest-data
          - name: scratch
            emptyDir: {}
      restartPolicy: Never
      containers:
        - <<: &container
            image: daskforest
            imagePullPolicy: IfNotPresent
            env:
              - name: DASK_SCHEDULER_ADDRESS  # the operator's own would be tcp://
                value: tls://daskforest-scheduler:8786
              - name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT  # pods start in any order
                value: 10m
            volumeMounts:
              - {name: certs, mountPath: /certs, readOnly: true}
              - {name: data, mountPath: /data}
              - {name: scratch, mountPath: /scratch}
          name: job
          args:
            - daskforest
            - train
            - /data/rows
            - --target=y
            - --output=/data/model.forest
            - --wait-for-workers=4
  cluster:
    spec:
      scheduler:
        spec:
          <<: *pod
          containers:
            - <<: *container
              name: scheduler
              args: [scheduler, --port=8786]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: daskforest
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      worker:
        replicas: 4
        spec:
          <<: *pod
          containers:
            - <<: *container
              name: worker
              args:
                - worker
                - $(DASK_SCHEDULER_ADDRESS)
                - --name=$(DASK_WORKER_NAME)
                - --nthreads=2
                - --memory-limit=8GiB
                - --local-directory=/scratch
              resources:
                limits: {cpu: "2", memory: 8Gi}
