"""moto's S3, which notes what is downloaded and fails the requests that it is told to."""

KEY, SECRET = "AKIDNOTAREALKEY", "not-a-real-secret"


class Store:
    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends

        self._app, self._backend = create_backend_app("s3"), s3_backends["123456789012"]["aws"]

    def start_bucket(self, name):
        self._backend.create_bucket(name, "us-east-1")
        self.bucket, self.url = name, f"s3://{name}"
        self.downloads, self.requests = [], 0
        self.fault = lambda: None
        """Gives the status and code of an error to answer with, if any."""

    def put(self, key, content):
        self._backend.put_object(self.bucket, key, content)

    def upload(self, folder, prefix):
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())

    def downloaded_bytes(self):
        return sum(stop - start + 1 for _, start, stop in self.downloads)

    def __call__(self, request, start_response):
        self.requests += 1
        if fault := self.fault():
            start_response(f"{fault[0]} Failed", [])
            # Real stores quote the request's credentials in such messages.
            message = f"<Message>{request['HTTP_AUTHORIZATION']}</Message>"
            return [f"<Error><Code>{fault[1]}</Code>{message}</Error>".encode()]
        key = request["PATH_INFO"][1:].partition("/")[2]
        if key and request["REQUEST_METHOD"] == "GET":
            self.downloads.append((key, *map(int, request["HTTP_RANGE"][6:].split("-"))))
        return self._app(request, start_response)
