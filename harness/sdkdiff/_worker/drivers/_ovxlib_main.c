/* Runs the network that acuitylite exported, once for each sample:  net WEIGHTS SAMPLES
 *
 * Input I of sample S is read from inS_I.f32 and quantised as the graph says, or as it is from inS_I.raw.
 * Each output is written both ways, and its shape to outS_I.shape.
 */
#include <stdio.h>
#include <stdlib.h>

#include "vsi_nn_pub.h"

#include "vnn_global.h"
#include "vnn_net.h"

static void check(int succeeded, const char *what)
{
    if (!succeeded) {
        fprintf(stderr, "\nfailed: %s\n", what);
        exit(1);
    }
}

static FILE *open_file(const char *side, int sample, unsigned position, const char *suffix, const char *mode)
{
    char path[64];
    snprintf(path, sizeof path, "%s%d_%u.%s", side, sample, position, suffix);
    return fopen(path, mode);
}

static void set_input(vsi_nn_graph_t *graph, int sample, unsigned position)
{
    vsi_nn_tensor_t *tensor = vsi_nn_GetTensor(graph, graph->input.tensors[position]);
    size_t count = vsi_nn_GetElementNum(tensor), width = vsi_nn_TypeGetBytes(tensor->attr.dtype.vx_type);
    uint8_t *data = calloc(count, width);
    FILE *file = open_file("in", sample, position, "raw", "rb");
    if (file) {
        check(fread(data, width, count, file) == count, "an input has another type than in the model");
    } else {
        check((file = open_file("in", sample, position, "f32", "rb")) != NULL, "there are more inputs than in the model");
        for (size_t index = 0; index < count; index++) {
            float value;
            check(fread(&value, sizeof value, 1, file) == 1, "an input has another size than in the model");
            vsi_nn_Float32ToDtype(value, data + index * width, &tensor->attr.dtype);
        }
    }
    fclose(file);
    check(vsi_nn_CopyDataToTensor(graph, tensor, data) == VSI_SUCCESS, "vsi_nn_CopyDataToTensor");
    free(data);
}

static void save(int sample, unsigned position, const char *suffix, const void *data, size_t width, size_t count)
{
    FILE *file = open_file("out", sample, position, suffix, "wb");
    check(file && data && fwrite(data, width, count, file) == count && !fclose(file), "saving an output");
}

static void save_output(vsi_nn_graph_t *graph, int sample, unsigned position)
{
    vsi_nn_tensor_t *tensor = vsi_nn_GetTensor(graph, graph->output.tensors[position]);
    size_t count = vsi_nn_GetElementNum(tensor), rank = tensor->attr.dim_num;
    int64_t shape[VSI_NN_MAX_DIM_NUM];
    for (size_t axis = 0; axis < rank; axis++)
        shape[axis] = tensor->attr.size[rank - 1 - axis]; /* OpenVX lists the innermost axis first. */
    save(sample, position, "shape", shape, sizeof *shape, rank);
    uint8_t *codes = vsi_nn_ConvertTensorToData(graph, tensor);
    save(sample, position, "raw", codes, vsi_nn_TypeGetBytes(tensor->attr.dtype.vx_type), count);
    float *values = vsi_nn_ConvertTensorToFloat32Data(graph, tensor);
    save(sample, position, "f32", values, sizeof *values, count);
    free(codes);
    free(values);
}

int main(int argc, char **argv)
{
    check(argc == 3, "the arguments are WEIGHTS SAMPLES");
    vsi_nn_graph_t *graph = vnn_CreateNet(argv[1], NULL, NULL, 0, NULL, 0);
    check(graph != NULL, "vsi_nn_SetupGraph");
    check(vsi_nn_VerifyGraph(graph) == VSI_SUCCESS, "vsi_nn_VerifyGraph");
    for (int sample = 0; sample < atoi(argv[2]); sample++) {
        for (unsigned position = 0; position < graph->input.num; position++)
            set_input(graph, sample, position);
        check(vsi_nn_RunGraph(graph) == VSI_SUCCESS, "vsi_nn_RunGraph");
        for (unsigned position = 0; position < graph->output.num; position++)
            save_output(graph, sample, position);
    }
    vnn_ReleaseNet(graph, TRUE);
    return 0;
}
